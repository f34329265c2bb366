# shellcheck shell=bash
# shellcheck disable=SC2154
# Chooses srun's MPI plug-in. With the wrong one, MPI cannot join the tasks.

# mpi_plugin_for PROGRAM: prints the plug-in that the program's MPI library needs, or nothing if it is unknown.
mpi_plugin_for() {
    case $(ldd "$1" 2>/dev/null | awk '{ print $1 }') in
    *libpals.* | *libmpi_cray* | *libmpi_gnu*) echo cray_shasta ;;
    # These are Open MPI, and an MPICH that was built for PMIx.
    *libopen-pal.* | *libmpi.so.40* | *libpmix.*) echo pmix ;;
    # These are MPICH and its descendants, such as Intel MPI and MVAPICH.
    *libmpich.* | *libmpi.so.12*) echo pmi2 ;;
    esac
}

# Exports SLURM_MPI_TYPE, unless the user has set it, or the site's default is right or all that there is.
choose_mpi_plugin() {
    [[ -z ${SLURM_MPI_TYPE:-} ]] || return 0
    local plugin default
    plugin=$(mpi_plugin_for "$dtrain") default=$(setting MpiDefault)
    # DTRAIN may name a script, which most likely starts the dtrain that came with these job scripts.
    [[ -n $plugin ]] || plugin=$(mpi_plugin_for "$own_dtrain")
    [[ -n $plugin || ! $default =~ ^(none|\(null\)|)$ ]] || plugin=pmix
    # A default such as pmix_v3 names a version of the plug-in.
    [[ $default == "$plugin"* || $(srun --mpi=list 2>&1) != *"$plugin"* ]] || export SLURM_MPI_TYPE=$plugin
}
