#!/bin/sh
# npm runs this before it packs the project, also for an install from git. The package is the binary that it builds.
set -eu

if [ "${npm_config_global-}" = true ] || [ "${npm_config_location-}" = global ]; then
  # For `npm install --global <git URL>`, npm passes --global to the install of the clone's dependencies. That creates a
  # symlink to the temporary clone at the package's destination, which would dangle once the clone is deleted.
  package=$(npm root)/chatcli
  if [ -n "${_PACOTE_NO_PREPARE_-}" ] && [ -L "$package" ]; then rm "$package" && mkdir "$package"; fi
  export npm_config_global=false npm_config_location=project
fi

# `npm ci` ends by running this script, which then builds.
[ -e node_modules/.bin/bun ] || exec npm ci --include=dev --no-dry-run >&2
node_modules/.bin/bun scripts/build.ts
