# Sourced by the project's scripts: conda-forge environments in the user's cache directory.

gradgraph_cache=${XDG_CACHE_HOME:-$HOME/.cache}/gradgraph

# Prints the path of micromamba, mamba or conda, and fetches micromamba if there is none.
conda_tool() {
  local fetched=$gradgraph_cache/bin/micromamba tool platform
  for tool in micromamba mamba conda "$fetched"; do
    command -v "$tool" && return
  done
  platform=linux-$(uname -m | sed s/x86_64/64/)
  echo "Fetching micromamba" >&2
  curl --fail --location --silent --show-error --create-dirs --output "$fetched.part" \
    "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform" || return
  chmod +x "$fetched.part" && mv "$fetched.part" "$fetched" && echo "$fetched"
}

# environment_for FILE: prints the prefix of the environment that FILE describes, creating it first
# if need be. A changed file gets a new prefix.
environment_for() {
  local prefix tool
  prefix=$gradgraph_cache/$(basename "$1" .yml)-$(sha256sum <"$1" | cut -c1-12)
  mkdir -p "$gradgraph_cache"
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    tool=$(conda_tool) || exit
    echo "Creating $prefix" >&2
    rm -rf "$prefix"
    "$tool" env create --yes --quiet --prefix "$prefix" --file "$1" >&2 && touch "$prefix/.complete"
  ) 9>"$prefix.lock" && echo "$prefix"
}
