#!/usr/bin/env bash
# Builds infra/Dockerfile with no image registry, and saves it as FOLDER/handoff.tar. It needs root.
# Each image that it or the compose file would pull gets a stand-in, made from Debian's and conda-forge's packages.
# FOLDER keeps the stand-ins and the layers, so a second run is quick.
set -euo pipefail
mkdir -p "${1:?usage: build.sh FOLDER}"
folder=$(realpath "$1")
cd "$(dirname "$0")/../.."

export BUILDAH_ISOLATION=chroot
image() { buildah --root "$folder/storage" --runroot "$folder/run" --storage-driver overlay "$@"; }
exists() { image inspect --type image "$1" >/dev/null 2>&1; }
conda() { [ -d "$folder/$1" ] || micromamba create -qy --override-channels -c conda-forge -p "$folder/$1" "${@:2}"; }
inside() { image run --network host "$@"; }
commit() { image commit -q --rm --format docker "$1" "$2"; }
save() { rm -f "$folder/$2.tar" && image push -q "$1" "docker-archive:$folder/$2.tar:$1"; }

if ! exists debian; then
  mmdebstrap --quiet --variant=apt bookworm "$folder/debian.tar"
  box=$(image from scratch)
  image add -q "$box" "$folder/debian.tar" /
  image config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$box"
  commit "$box" debian
  rm "$folder/debian.tar"
fi

if ! exists docker.io/library/node:24-bookworm-slim; then
  conda node nodejs=24
  box=$(image from --pull-never debian)
  image copy -q "$box" "$folder/node" /usr/local/lib/node
  inside "$box" sh -ec 'ln -s /usr/local/lib/node/bin/node /usr/local/lib/node/bin/np[mx] /usr/local/bin/
    printf "node:x:1000:1000::/home/node:/bin/bash\n" >>/etc/passwd; echo node:x:1000: >>/etc/group
    install -d -o node -g node /home/node'
  commit "$box" docker.io/library/node:24-bookworm-slim
fi

# The build stage trusts the authorities that this machine does, for a network that inspects TLS.
if ! exists docker.io/library/node:24-bookworm; then
  box=$(image from --pull-never node:24-bookworm-slim)
  inside "$box" sh -ec 'apt-get -qq update; apt-get -qq install --no-install-recommends g++ make python3 >/dev/null'
  image copy -q "$box" /etc/ssl/certs/ca-certificates.crt /etc/authorities.crt
  image config --env NODE_EXTRA_CA_CERTS=/etc/authorities.crt --env npm_config_nodedir=/usr/local/lib/node "$box"
  commit "$box" docker.io/library/node:24-bookworm
fi

image bud --pull-never --network host --layers --format docker -f infra/Dockerfile -t localhost/handoff:local .
save localhost/handoff:local handoff

# One image stands in for all three servers. Conda's programs look for their files where they were installed.
if [ ! -e "$folder/servers.tar" ]; then
  conda servers postgresql=17 valkey-server minio-server minio-client
  box=$(image from --pull-never debian)
  image copy -q "$box" "$folder/servers" "$folder/servers"
  image copy -q --chmod 755 "$box" test/image/server.sh /usr/local/bin/server.sh
  image config --env "PATH=$folder/servers/bin:/usr/local/bin:/usr/bin:/bin" --entrypoint '["server.sh"]' --cmd postgres "$box"
  commit "$box" docker.io/library/servers
  save docker.io/library/servers:latest servers
fi
