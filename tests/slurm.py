"""A real Slurm of two nodes on loopback, with opkiln installed as a site would."""

import contextlib
import os
import shutil
import socket
import subprocess

from tests.harness import NOBODY, ROOT, STAGE, free_port, run, wait_for, write

NODES = ("n1", "n2")


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        self.prefix = shutil.copytree(STAGE, folder / "prefix", symlinks=True)
        self.scripts = shutil.copytree(ROOT / "deploy/slurm", self.prefix / "share/opkiln/slurm")
        self.user = folder / "user"
        self.user.mkdir()
        shutil.chown(self.user, 65534, 65534)
        self.site = write(folder / "site.toml", f'home = "{self.user}/{{node}}"\n')
        with (self.scripts / "settings").open("a") as settings:
            settings.write(
                f"OPKILN_JOBS={folder}/jobs OPKILN_USE_SYSTEMD=no\nexport OPKILN_SITE_CONFIG={self.site}\n"
            )
        host = socket.gethostname().partition(".")[0]
        nodes = "".join(
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=8\n"
            for name in NODES
        )
        config = write(
            folder / "slurm.conf",
            f"""ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=cred_expire=5,socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PrologFlags=Alloc
Prolog={self.scripts}/prolog
Epilog={self.scripts}/epilog
TaskProlog={self.scripts}/task-prolog
{nodes}PartitionName=all Nodes=ALL Default=YES State=UP
""",
        )
        self.env = {
            "PATH": f"{self.prefix}/bin:/usr/bin:/usr/sbin",
            "SLURM_CONF": str(config),
            "OPKILN_SITE_CONFIG": str(self.site),
            "HOME": str(self.user),
        }

    def as_user(self, *command, env=None, **options):
        return run(*NOBODY, *command, env={**self.env, **(env or {})}, cwd=self.user, **options)

    def as_root(self, *command, **options):
        return run(*command, env=self.env, **options)

    def opkiln(self, node, *args, **options):
        return self.as_root(
            "env", f"SLURMD_NODENAME={node}", "opkiln", *args, "--user", "nobody", **options
        )

    def states(self):
        return self.as_root("sinfo", "-hN", "-o", "%T", check=False).stdout.split()


@contextlib.contextmanager
def running_slurm(folder):
    slurm = Slurm(folder)
    key = folder / "munge.key"
    key.write_bytes(os.urandom(64))
    key.chmod(0o600)
    munge = [
        "munged",
        "-F",
        "--force",
        f"--key-file={key}",
        f"--socket={folder}/munge.socket",
        f"--pid-file={folder}/munge.pid",
        f"--seed-file={folder}/seed",
    ]
    servers = []
    try:
        for number, command in enumerate(
            [munge, ["slurmctld", "-D"], *(["slurmd", "-D", "-N", name] for name in NODES)]
        ):
            with (folder / f"server{number}.log").open("w") as log:
                servers.append(subprocess.Popen(command, env=slurm.env, stdout=log, stderr=log))
            wait_for((folder / "munge.socket").exists, "munge")
        wait_for(lambda: slurm.states() == ["idle", "idle"], "both nodes")
        yield slurm
    finally:
        slurm.as_root("scancel", "-u", "nobody", check=False)
        with contextlib.suppress(AssertionError):
            wait_for(
                lambda: not slurm.as_root("squeue", "-h", check=False).stdout, "the jobs to end", 20
            )
        for server in reversed(servers):
            server.kill()
            server.wait()
        for name in NODES:
            run(
                *NOBODY,
                slurm.prefix / "opkiln/libexec/opkiln",
                "stop",
                env={**slurm.env, "SLURMD_NODENAME": name},
                check=False,
            )
