"""A real HDFS and YARN on loopback: the four daemons of Apache's hadoop-client-minicluster, at Spark's version."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

import psutil
from servers import CACHE, HADOOP_VERSION, HOST, SPARK_HOME, free_ports, request, running, wait_until

_ADDRESSES = [
    *(f"dfs.namenode.{kind}-address" for kind in ("rpc", "http")),
    *(f"dfs.datanode.{kind}address" for kind in ("", "http.", "ipc.")),
    *(f"yarn.resourcemanager.{kind}address" for kind in ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")),
    *(f"yarn.nodemanager.{kind}address" for kind in ("", "localizer.", "webapp.")),
]
_ARTEFACTS = [
    ("org.apache.hadoop", "hadoop-client-minicluster", HADOOP_VERSION),
    # The ResourceManager needs these, and the minicluster leaves them out.
    *(("org.bouncycastle", f"{name}-jdk18on", "1.82") for name in ("bcprov", "bcpkix", "bcutil")),
]
_SPARK_JARS = SPARK_HOME / "jars"


@dataclass
class Hadoop:
    folder: Path
    node_manager: psutil.Popen

    @property
    def environment(self):
        """Leads spark-submit to this cluster, and to its site's spark-defaults.conf."""
        return dict.fromkeys(("HADOOP_CONF_DIR", "SPARK_CONF_DIR"), str(self.folder / "conf"))

    def dfs(self, *arguments):
        """`hdfs dfs`."""
        _run(_java(self.folder, "fs.FsShell", *arguments))

    def application_masters(self):
        """The JVM of each one that is running."""
        found = []
        for process in self.node_manager.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "org.apache.spark.deploy.yarn.ApplicationMaster" in process.cmdline():
                    found.append(process)
        return found

    def container_logs(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("logs/*/*/std*")))


@contextmanager
def hadoop_cluster(folder):
    addresses = {name: f"{HOST}:{port}" for name, port in zip(_ADDRESSES, free_ports(len(_ADDRESSES)), strict=True)}
    _configure(folder, addresses)
    _run(_java(folder, "hdfs.server.namenode.NameNode", "-format"))

    def daemon(name):
        place, env = folder / name.rpartition(".")[2], os.environ | {"SPARK_LOCAL_IP": HOST}
        return stack.enter_context(running(_java(folder, name), place, env)), place

    def has_data_node():
        url = f"http://{addresses['dfs.namenode.http-address']}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
        return any(bean["NumLiveDataNodes"] for bean in json.loads(request(url))["beans"])

    with ExitStack() as stack:
        daemon("hdfs.server.namenode.NameNode")
        data_node = daemon("hdfs.server.datanode.DataNode")
        resource_manager, place = daemon("yarn.server.resourcemanager.ResourceManager")
        node_manager, _ = daemon("yarn.server.nodemanager.NodeManager")
        wait_until(has_data_node, *data_node)
        wait_until(lambda: "Added node" in (place / "log").read_text(), resource_manager, place)
        yield Hadoop(folder, node_manager)


def _configure(folder, addresses):
    conf, jars = folder / "conf", folder / "jars"
    conf.mkdir(parents=True)
    settings = addresses | {
        "fs.defaultFS": f"hdfs://{addresses['dfs.namenode.rpc-address']}",
        "hadoop.tmp.dir": folder / "data",
        "dfs.replication": 1,
        "dfs.datanode.hostname": "localhost",
        "ipc.client.connect.retry.interval": 200,
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
        "yarn.nodemanager.log-dirs": folder / "logs",
        "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,LANG,SPARK_LOCAL_IP",
        # A node refuses a disk that is 90% full as it starts, even with the checker off, however much is free.
        "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        # Room for what the recipes ask, of which a small input uses little.
        "yarn.nodemanager.resource.memory-mb": 65536,
        "yarn.scheduler.maximum-allocation-mb": 65536,
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.scheduler.capacity.root.queues": "default",
        "yarn.scheduler.capacity.root.default.capacity": 100,
    }
    entries = "".join(
        f"<property><name>{k}</name><value>{escape(str(v))}</value></property>" for k, v in settings.items()
    )
    for name in ("core-site", "hdfs-site", "yarn-site", "capacity-scheduler"):
        (conf / f"{name}.xml").write_text(f"<configuration>{entries}</configuration>")
    (conf / "daemons.properties").write_text(
        "rootLogger = info, console\nappender.console.type = Console\nappender.console.name = console\n"
    )
    jars.mkdir()  # the site's own Spark, which has no GraphFrames
    for jar in set(_SPARK_JARS.glob("*.jar")) - set(_SPARK_JARS.glob("io.graphframes*")):
        (jars / jar.name).symlink_to(jar)
    bare_python = Path(sys.executable).resolve()
    site = {
        "spark.yarn.jars": f"local:{jars}/*",
        "spark.driver.host": HOST,
        "spark.ui.enabled": "false",
        **{f"spark.{role}.SOCIALREC_PYTHON": bare_python for role in ("executorEnv", "yarn.appMasterEnv")},
        # Short runs end before the optimising compiler pays for itself.
        **{f"spark.{role}.extraJavaOptions": "-XX:TieredStopAtLevel=1" for role in ("driver", "executor", "yarn.am")},
    }
    (conf / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in site.items()))


def _java(folder, main, *arguments):
    patterns = "hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*", "log4j-*", "snappy-java-*"
    jars = [folder / "conf", *(_fetched(*artefact) for artefact in _ARTEFACTS)]
    jars += [jar for pattern in patterns for jar in _SPARK_JARS.glob(pattern)]
    options = "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "--add-opens=java.base/java.lang=ALL-UNNAMED"
    log = f"-Dlog4j2.configurationFile={folder / 'conf/daemons.properties'}"
    return [
        _java_command(),
        *options,
        log,
        "-cp",
        os.pathsep.join(map(str, jars)),
        f"org.apache.hadoop.{main}",
        *arguments,
    ]


def _fetched(group, name, version):
    jar = CACHE / f"{name}-{version}.jar"
    if not jar.exists():
        ivy = [_java_command(), "-jar", *_SPARK_JARS.glob("ivy-*.jar"), "-notransitive"]
        _run(
            [
                *ivy,
                "-dependency",
                group,
                name,
                version,
                "-retrieve",
                CACHE / "[artifact]-[revision](-[classifier]).[ext]",
            ]
        )
    return jar


def _java_command():
    return Path(home, "bin/java") if (home := os.environ.get("JAVA_HOME")) else "java"


def _run(command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, hadoop_cluster(Path(scratch)) as hadoop, suppress(KeyboardInterrupt):
        print("HDFS and YARN run until Ctrl-C. To submit to them:")
        print("export", *(f"{name}={value}" for name, value in hadoop.environment.items()), flush=True)
        while hadoop.node_manager.poll() is None:
            time.sleep(1)
