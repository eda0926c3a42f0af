"""What a job prints: to a file, and to a terminal."""

import os
import pty
from contextlib import suppress

import pytest
from support import finish, options, submit

pytestmark = pytest.mark.slow


def test_a_log_file_gets_a_few_plain_lines(sample, tmp_path):
    printed = finish(submit("trust_wmf", options(**sample.save(tmp_path), output=tmp_path / "run")))
    assert len(printed.splitlines()) <= 30 and "Training and scoring" in printed and "%|" not in printed


def test_a_terminal_gets_a_bar_and_detail_is_a_setting_away(sample, tmp_path):
    ours, theirs = pty.openpty()
    asked = [*options(**sample.save(tmp_path), output=tmp_path / "run", top=0), "--set", "verbose=true"]
    process, printed = submit("trust_wmf", asked, stdin=theirs, stdout=theirs, stderr=theirs), b""
    os.close(theirs)
    with suppress(OSError):  # which is how a terminal ends
        while chunk := os.read(ours, 4096):
            printed += chunk
    assert process.wait() == 0 and b" 80%|" in printed and b"validation RMSE" in printed
