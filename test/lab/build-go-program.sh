#!/usr/bin/env bash
# Builds one Go program from the module proxy, in a module of its own: Pulumi's engine and
# its Terraform bridge need versions of their dependencies that exclude each other.
#   build-go-program.sh OUTPUT PACKAGE@VERSION [RAISED_DEPENDENCY@VERSION...]
set -euo pipefail

output=$1
package=${2%@*}
version=${2#*@}
shift

module=$(mktemp -d)
trap 'rm -rf "$module"' EXIT
cd "$module"
go mod init lab
go get "$@"
# Debug information only slows the build.
go build -mod=mod -gcflags='all=-dwarf=false' -o "$output" \
  -ldflags "-s -w -X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=$version" "$package"
