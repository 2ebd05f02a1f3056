#!/usr/bin/env bash
# Assembles rabbitmq:VERSION-management, imports it into DOCKER_HOST and writes VERSION to VERSION_FILE.
# What Warren relies on is as in the official image: the broker runs as 999:999, keeps its data in
# the /var/lib/rabbitmq volume, reads /etc/rabbitmq/conf.d, logs to the console, starts with the
# management and Prometheus plugins enabled, admits `guest` from any address, and has `erlc`.
#   build-image.sh VERSION_FILE CACHE_DIRECTORY conda VERSION
#   build-image.sh VERSION_FILE CACHE_DIRECTORY debian SUITE
set -euo pipefail

version_file=$1
cache_directory=$2
package_source=$3

image_root=$(mktemp -d)
trap 'rm -rf --one-file-system "$image_root"' EXIT
cd "$image_root"

# Copies a minimal Debian root file system into the image, bootstrapping it on first use.
#   copy_debian_root SUITE [DEBOOTSTRAP_OPTION...]
copy_debian_root() {
  local root=$cache_directory/debian-$1 archive_url
  if [ ! -d "$root" ]; then
    rm -rf --one-file-system "$root.partial"
    # shellcheck disable=SC2016 # apt expands this
    archive_url=$(apt-get indextargets --format '$(REPO_URI)' | awk '!/security/ && !found++')
    debootstrap --variant=minbase "${@:2}" "$1" "$root.partial" "$archive_url"
    rm -rf "$root.partial"/{var/cache/apt,var/lib/apt/lists,usr/share/{doc,locale,man}}/*
    mv "$root.partial" "$root"
  fi
  cp -a "$root/." "$image_root"
}

install_from_conda() {
  version=$1
  program_path=/opt/rabbitmq/lib/rabbitmq/sbin:/opt/rabbitmq/bin
  copy_debian_root bookworm
  micromamba create --yes --channel conda-forge --prefix "$image_root/opt/rabbitmq" \
    --relocate-prefix /opt/rabbitmq --always-copy "rabbitmq-server=$version"
  # conda's build looks for etc/ and var/ under its own prefix.
  sed -i '/^SYS_PREFIX=/s/=.*/=/' opt/rabbitmq/lib/rabbitmq/sbin/rabbitmq-defaults
}

install_from_debian() {
  program_path=/opt/rabbitmq/sbin
  copy_debian_root "$1" --include=rabbitmq-server
  # A suite holds one version, which changes over time.
  local release_directory=(usr/lib/rabbitmq/lib/rabbitmq_server-*)
  version=${release_directory[0]##*-}
  mv "${release_directory[0]}" opt/rabbitmq
  # The package's wrapper scripts, cookie, data directory and user differ from the official image's.
  rm -rf usr/lib/rabbitmq usr/sbin/rabbitmq* var/{lib,log}/rabbitmq etc/rabbitmq
  sed -i '/^rabbitmq:/d; /^[^:]*:x:999:/d' etc/{passwd,group,shadow,gshadow}
}

"install_from_$package_source" "$4"

echo 'rabbitmq:x:999:999::/var/lib/rabbitmq:/bin/sh' >>etc/passwd
echo 'rabbitmq:x:999:' >>etc/group
mkdir -p var/{lib,log}/rabbitmq etc/rabbitmq/conf.d
printf '%s\n' 'loopback_users.guest = false' 'log.console = true' >etc/rabbitmq/conf.d/10-defaults.conf
if dpkg --compare-versions "$version" ge 4.3; then
  # Upstream denies transient non-exclusive queues from 4.3. Debian patches that default.
  echo 'deprecated_features.permit.transient_nonexcl_queues = false' >>etc/rabbitmq/conf.d/10-defaults.conf
fi
echo '[rabbitmq_management,rabbitmq_prometheus].' >etc/rabbitmq/enabled_plugins
chown -R 999:999 var/{lib,log}/rabbitmq etc/rabbitmq
chmod 1777 var/{lib,log}/rabbitmq etc/rabbitmq etc/rabbitmq/conf.d
ln -s /var/lib/rabbitmq/.erlang.cookie root/.erlang.cookie

install -m 755 /dev/stdin usr/local/bin/docker-entrypoint.sh <<'SCRIPT'
#!/bin/bash
if [[ $1 == rabbitmq* && $EUID == 0 ]]; then
  chown -R rabbitmq /var/lib/rabbitmq
  set -- setpriv --reuid=rabbitmq --regid=rabbitmq --init-groups "$@"
fi
exec "$@"
SCRIPT

tar --create . | docker import \
  --change "ENV PATH=$program_path:/usr/local/bin:/usr/sbin:/usr/bin" \
  --change 'ENV HOME=/var/lib/rabbitmq LANG=C.UTF-8 RUNNING_UNDER_SYSTEMD=true' \
  --change 'VOLUME /var/lib/rabbitmq' \
  --change 'ENTRYPOINT ["docker-entrypoint.sh"]' \
  --change 'CMD ["rabbitmq-server"]' \
  - "rabbitmq:$version-management"
printf %s "$version" >"$version_file"
