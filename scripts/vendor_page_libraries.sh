#!/usr/bin/env bash
# Copies the page's libraries, unchanged, from their npm packages. To upgrade one, change its
# version here and run this. Only this script needs npm.
set -euo pipefail
vendor="$(cd "$(dirname "$0")/.." && pwd)/src/stoker/server/page/vendor"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

copy() { # FOLDER PACKAGE@VERSION FILE...
    local folder="$1" package="$2" file
    shift 2
    mkdir -p "$scratch/$folder" "$scratch/vendor/$folder"
    tar -xzf "$scratch/$(cd "$scratch" && npm pack --silent "$package")" -C "$scratch/$folder"
    for file; do cp "$scratch/$folder/package/$file" "$scratch/vendor/$folder/"; done
    echo "$package" >>"$scratch/vendor/VERSIONS"
}

copy marked marked@18.4.2 lib/marked.esm.js LICENSE
copy dompurify dompurify@3.5.1 dist/purify.es.mjs LICENSE
copy highlight @highlightjs/cdn-assets@11.13.0 es/highlight.min.js LICENSE
copy temml temml@0.14.0 dist/temml.mjs dist/Temml-Local.css LICENSE
copy idb idb@8.0.4 build/index.js LICENSE

rm -rf "$vendor"
mv "$scratch/vendor" "$vendor"
