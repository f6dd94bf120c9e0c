# Installs programs from conda-forge. Other scripts source this file.

conda_program() {
    type -P micromamba || type -P mamba || type -P conda
}

has_conda() {
    conda_program >/dev/null
}

# conda_install PREFIX PACKAGE...: replaces PREFIX with a folder that holds the packages.
conda_install() {
    rm -rf "$1"
    "$(conda_program)" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}
