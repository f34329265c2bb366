"""Lists the files of Open MPI 4 that are needed to run ranks on one machine, over shared memory."""

import re
from pathlib import Path

from harness.process import Failure, execute

# Leave out the plug-ins for networks, schedulers and ssh, and with them the many libraries that they load.
PLUG_INS = re.compile(
    r"mca_((allocator|bml|coll|errmgr|grpcomm|iof|mpool|odls|oob|op|patcher|rcache|regx|rmaps|rml|routed|rtc"
    r"|shmem|state|filem|pstat)_\w+|btl_(self|vader)|pml_ob1|ess_(env|hnp|pmi|singleton)|plm_isolated"
    r"|pmix_(ext\w+|pmix\w+|isolated)|reachable_weighted|schizo_(ompi|orte)|osc_sm|topo_basic)\.so"
)


def bundled_files() -> dict[str, Path]:
    """Maps each Open MPI file's name in the bundle to its path on this machine."""
    report = execute("mpirun", ["mpirun", "--version"])
    if not re.search(r"\((Open MPI|OpenRTE)\) 4\.", report):
        raise Failure(
            "only Open MPI 4 can be packed. Pack on Debian 12 or Ubuntu 24.04, with its own MPI.", report
        )
    report = execute("ompi_info", ["ompi_info", "--parsable", "--path", "all"])
    folders = {name: Path(path) for name, path in re.findall(r"(?m)^path:(\w+):(.*)", report)}
    files = {"libexec/mpirun": folders["bindir"] / "orterun", "libexec/orted": folders["bindir"] / "orted"}
    for plug_in in folders["pkglibdir"].iterdir():
        if PLUG_INS.fullmatch(plug_in.name):
            files[f"lib/openmpi/{plug_in.name}"] = plug_in
    return files | {f"share/openmpi/{text.name}": text for text in folders["pkgdatadir"].glob("help-*.txt")}


def pmix_files(libraries: dict[str, Path]) -> dict[str, Path]:
    """Returns PMIx's plug-ins and help texts, if PMIx is a separate library."""
    files: dict[str, Path] = {}
    for library in (path.resolve() for name, path in libraries.items() if name.startswith("libpmix.")):
        files |= {f"lib/pmix/{path.name}": path for path in library.parent.glob("pmix/*.so")}
        files |= {
            f"share/pmix/{path.name}": path for path in library.parent.parent.glob("share/pmix/help-*.txt")
        }
    return files
