"""Mocks of Slurm's commands, on which slurm/train.sh runs one allocation at a time."""

import os
from pathlib import Path

from programs import ROOT, finish, start

MOCKS = {
    "scontrol": """case "$1 $2" in
        "show job") cat "$MOCKS/record" ;;
        "show config") printf '%s\\n' "MpiDefault = ${DEFAULT_MPI:-pmix}" "KillWait = 30 sec" ;;
        "show hostnames") tr , '\\n' <<<"$3" ;;
        *) exit 1 ;;
        esac""",
    "srun": """[[ $1 != --mpi=list ]] || { echo "${PLUGINS:-none cray_shasta pmi2 pmix}"; exit; }
        [[ $1 != --job-name=dtrain-standby ]] || { eval "${STANDBY:-}"; exit; }
        if [[ $1 == --job-name=dtrain-check ]]; then
            # One dead node keeps all nodes of its step from answering.
            nodes=$(tr , '\\n' <<<"${2#*=}")
            grep -qsxFf "$MOCKS/nodes.dead" <<<"$nodes" || echo "$nodes"
            echo "${2#*=}" >>"$MOCKS/nodes.asked"
            exit
        fi
        printf '%s\\n' "$@" >"$MOCKS/srun.arguments"
        launch=$(grep -c '^launch ' "$DTRAIN_JOB_NOTES")
        lose() { printf '%s\\n' "$@" >>"$MOCKS/nodes.dead"; exit 137; }
        env >"$MOCKS/srun.environment"
        note() { printf '%s\\n' "$@" >>"$DTRAIN_JOB_NOTES"; }
        eval "$RANKS" """,
    "sbatch": """printf '%s\\n' "$@" >"$MOCKS/sbatch.arguments"; echo 2""",
    "squeue": "",
    "ldd": """printf '\\t%s => /opt/lib (0x0)\\n' ${LIBRARIES:-libmpi.so.40}""",
    "dtrain": "",
}
TRAIN = """mkdir -p run; touch run/config.ini; echo running >run/status
           note "dir $PWD/run" "lanes 8" "step 0" """
SAVE = f"""{TRAIN}; note "step 5" "cause time_limit" """
OLD = "OverSubscribe=OK Contiguous=0"
NEW = "OverSubscribe=NO Exclusive=NO Contiguous=0"


class Slurm:
    def __init__(self):
        self.mocks = Path("mocks").absolute()
        self.mocks.mkdir()
        Path("work").mkdir()
        self.work = Path("work").absolute()
        for name, lines in MOCKS.items():
            (self.mocks / name).write_text(f"#!/usr/bin/env bash\n{lines}\n")
            (self.mocks / name).chmod(0o755)

    def job(self, *arguments, record=OLD, gpus=(0,), ranks=SAVE, script=ROOT / "slurm/train.sh", **options):
        """Runs one allocation. `gpus` has the GPUs on each node, and upper-case options are variables.

        `ranks` is shell that stands for dtrain. In it, $launch counts from 1, `note LINE` writes a job note,
        and `lose NODE` ends the launch with the death of that node. STANDBY is shell that stands for a
        standby's step.
        """
        variables = {name: str(options.pop(name)) for name in list(options) if name.isupper()}
        nodes = [f"n{node}" for node in range(len(gpus))]
        lines = [
            "JobId=1 JobName=dtrain",
            *record.split("\n"),
            "JobState=RUNNING Reason=None Nice=0",
            "Requeue=0 Restarts=0 BatchFlag=1 EndTime=Unknown MinCPUsNode=1 MinTmpDiskNode=0",
            f"NodeList={','.join(nodes)} BatchHost=n0",
            *(
                f"  Nodes={node} CPU_IDs=0-15 Mem=0 GRES={f'gpu:h100:{count}(IDX:0,2),nvme:1' * (count > 0)}"
                for node, count in zip(nodes, gpus, strict=True)
            ),
            f"WorkDir={self.work}",
        ]
        (self.mocks / "record").write_text("\n   ".join(lines) + "\n")
        for seen in self.mocks.glob("*.*"):
            seen.unlink()
        environment = dict.fromkeys(name for name in os.environ if name.startswith("SLURM_")) | {
            "PATH": f"{self.mocks}:{os.environ['PATH']}",
            "HOME": str(Path.cwd()),
            "MOCKS": str(self.mocks),
            "RANKS": ranks,
            "DTRAIN": str(self.mocks / "dtrain"),
            "DTRAIN_ROOT": str(ROOT),
            "SLURM_JOB_ID": "1",
            "SLURM_JOB_NAME": "dtrain",
            "SLURM_JOB_NUM_NODES": str(len(nodes)),
            "SLURM_JOB_NODELIST": ",".join(nodes),
            "SLURM_JOB_CPUS_PER_NODE": f"16(x{len(nodes)})",
            "SLURM_GPUS_ON_NODE": str(gpus[0]),
        }
        return finish(
            start("bash", script, *arguments, env=environment | variables, **{"cwd": self.work} | options)
        )

    def later_job(self, *arguments, **options):
        return self.job(*arguments, DTRAIN_FIRST_JOB=1, **options)

    def seen(self, name):
        path = self.mocks / name
        return path.read_text().splitlines() if path.exists() else None

    def flags(self, command, *words):
        return {flag for flag in self.seen(f"{command}.arguments") if any(word in flag for word in words)}

    def dtrain_arguments(self):
        arguments = self.seen("srun.arguments")
        return arguments[arguments.index(str(self.mocks / "dtrain")) + 1 :]
