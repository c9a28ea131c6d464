#!/usr/bin/env bash
# Starts a Kubernetes cluster of one node in the current folder. Only cluster.ts runs it, inside private namespaces.
set -euo pipefail
[ "${container:-}" = handoff ] || { echo "boot.sh runs only inside the tests' own namespaces" >&2; exit 1; }
token=$(cat token)
# The first address of the services' range, so that pods reach the API server with no proxy.
address=10.96.0.1

hostname node
busybox ip link add node type bridge
busybox ip address add $address/32 dev node
busybox ip link set node up

# The kubelet wants these values. It gets files that hold them, and the machine's own stay as they are.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -keyout key.pem -out authority.pem \
  -addext "subjectAltName=IP:127.0.0.1,IP:$address" 2>/dev/null
echo "$token,admin,admin,system:masters" >tokens.csv
cat >inside.yaml <<END
current-context: own
contexts: [{ name: own, context: { cluster: own, user: admin } }]
clusters: [{ name: own, cluster: { server: "https://$address", certificate-authority: "$PWD/authority.pem" } }]
users: [{ name: admin, user: { token: "$token" } }]
END

mkdir networks
cat >networks/pods.conflist <<END
{ "cniVersion": "0.4.0", "name": "pods", "plugins": [
  { "type": "ptp", "ipam": { "type": "host-local", "subnet": "10.97.0.0/24", "routes": [{ "dst": "0.0.0.0/0" }] } } ] }
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.snapshotter.v1.aufs"]
[grpc]
address = "$PWD/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/networks" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$PWD/containerd.sock
volumePluginDir: $PWD/plugins
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: { memory.available: 1Mi }
imageGCHighThresholdPercent: 100
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
featureGates: { KubeletInUserNamespace: true }
END

# A line in NAME.restart kills the program, and it starts again.
start() {
  mkfifo "$1.restart"
  while :; do
    "$@" >>"$1.log" 2>&1 &
    read -r <"$1.restart"
    kill -KILL $!
    wait $! || touch "$1.killed"
    sleep 1
  done
}
start containerd --config containerd.toml &
start etcd --data-dir /run/etcd &
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address $address \
  --tls-cert-file authority.pem --tls-private-key-file key.pem --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-account-key-file key.pem --service-account-signing-key-file key.pem --service-account-issuer "https://$address" \
  --service-cluster-ip-range 10.96.0.0/24 --endpoint-reconciler-type none --kubelet-preferred-address-types InternalIP \
  --enable-admission-plugins OwnerReferencesPermissionEnforcement &
until kubectl --kubeconfig inside.yaml get --raw /readyz >/dev/null 2>&1; do
  sleep 1
  [ $SECONDS -lt 170 ] || tail -n 5 etcd.log kube-apiserver.log
done

common=(--kubeconfig inside.yaml --leader-elect=false --secure-port 0)
start kube-scheduler "${common[@]}" &
start kube-controller-manager "${common[@]}" --root-ca-file authority.pem --service-account-private-key-file key.pem \
  --pvclaimbinder-sync-period 1s --node-monitor-grace-period 10m &
start kubelet --kubeconfig inside.yaml --config kubelet.yaml --root-dir "$PWD/kubelet" --node-ip $address &
echo handoff-started
wait
