"""The API reference, from the docstrings: python scripts/api_reference.py > docs/api.md"""

import re

import griffe
import griffe2md

import socialrec_spark

INTRODUCTION = """# API reference

Everything here is imported from `socialrec_spark`, except the base classes and `RunView`, whose objects you are given.
Each Estimator and Model also has what `pyspark.ml` gives it (`fit` or `transform`, `save`, `load`, `copy`), and a
Param, a getter and a setter for each of its [settings](settings.md). This page is generated from the docstrings.
"""
BASES = "Recommender", "RecommenderModel", "RatingModel", "RunView"
STYLE = {
    "heading_level": 2,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "summary": False,
    "show_bases": False,
}


def is_public(member: griffe.Object) -> bool:
    """A method for users says what it returns. The others serve the jobs."""
    text = member.docstring.value if member.docstring else ""
    return "Returns:" in text if member.is_function else bool(text) and not member.name.startswith("_")


def definitions(module: griffe.Object) -> dict[str, griffe.Object]:
    found = {name: member for name, member in module.members.items() if not member.is_alias}
    for member in list(found.values()):
        found |= definitions(member) if member.is_module else {}
    return found


def page() -> str:
    defined, sections = definitions(griffe.load("socialrec_spark", docstring_parser="google")), [INTRODUCTION]
    for name in [*socialrec_spark.__all__, *BASES]:
        members = [key for key, member in defined[name].members.items() if is_public(member)]
        config = griffe2md.default_config | STYLE | {"members": members, "inherited_members": False}
        sections.append(griffe2md.render_object_docs(defined[name], config))
    text = re.sub(
        r"\[(\w+)(?:\[\w\])?\]\(#[^)]+\)", r"\1", "\n".join(sections)
    )  # those links need a documentation site
    return re.sub(r"`socialrec_spark[a-z_.]+\.(?=[A-Z])", "`", text)  # nor do users need the modules' names


if __name__ == "__main__":
    print(page(), end="")
