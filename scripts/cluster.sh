#!/usr/bin/env bash
# Runs a command beside a real one-node Kubernetes cluster: `cluster.sh PROGRAMS CODEACT COMMAND...`.
# Both live in namespaces of their own, so the machine's network, mounts and kernel settings stay
# as they are, and nothing outlives the command. PROGRAMS is a folder that it fills from conda-forge.
# The node gets the guests' image, and the engine's image that SERVER_IMAGE names, if any.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
node=10.213.0.1

say() { printf 'codeact: %s\n' "$*" >&2; }

outside() {
  programs=$(realpath -m "$1") codeact=$(realpath "$2")
  shift 2
  [ "$(id -u)" = 0 ] || { say "the test cluster needs root, on Debian or Ubuntu"; exit 1; }
  if [ ! -x "$programs/bin/kubelet" ]; then
    command -v micromamba >/dev/null || { say "install micromamba, to fetch Kubernetes"; exit 1; }
    micromamba create -y -q -p "$programs" -c conda-forge etcd kubernetes-{server,node,client}=1.34
  fi
  if [ ! -x /usr/lib/cni/bridge ] || ! command -v ip containerd >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends containerd containernetworking-plugins iproute2
  fi
  work=$(mktemp -d /var/tmp/codeact-cluster.XXXXXX)
  trap tidy EXIT
  CODEACT_IMAGE=$("$codeact" build)
  save_image "$CODEACT_IMAGE" >"$work/image.tar"
  [ -z "${SERVER_IMAGE:-}" ] || save_image "$SERVER_IMAGE" >"$work/server.tar"
  ls -d /sys/fs/cgroup/{,*/}k8s.io >"$work/cgroups-before" 2>/dev/null || true
  export work codeact CODEACT_IMAGE PATH="$PATH:$programs/bin"
  unshare --net --mount --uts --pid --fork --mount-proc --kill-child "$0" --inside "$@"
}

save_image() {
  "$(dirname "$codeact")/python" - "$1" <<'PYTHON'
import sys
from codeact_harness.executors.container.engine import connect
sys.stdout.buffer.writelines(connect().get_image(sys.argv[1]))
PYTHON
}

# Cgroups are the one thing that the namespaces do not take with them.
tidy() {
  if [ -e "$work/cgroups-before" ] && [ ! -s "$work/cgroups-before" ]; then
    find /sys/fs/cgroup/{,*/}k8s.io -depth -type d -delete 2>/dev/null || true
  fi
  rm -rf --one-file-system "$work"
}

await() {
  for _ in $(seq 400); do "$@" >/dev/null 2>&1 && return 0; sleep 0.3; done
  say "the cluster did not come up: $*"
  tail -n 8 "$work"/*.log >&2
  return 1
}

start() { "$@" </dev/null >"$work/$1.log" 2>&1 & }

isolate() {
  mount --make-rshared /
  mkdir "$work/lib"
  mount --bind "$work/lib" /var/lib
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /var/log
  # The kubelet insists on these values, and would write them.
  for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    echo "${setting#*=}" >"$work/${setting//\//.}"
    mount --bind "$work/${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  hostname node
  ip link set lo up
  ip link add node0 type bridge
  ip address add "$node/24" dev node0
  ip link set node0 up
}

write_kubeconfig() {
  cat >"$work/$1.kubeconfig" <<YAML
{apiVersion: v1, kind: Config, current-context: test,
 clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", tls-server-name: kubernetes,
                                   certificate-authority: "$work/certs/apiserver.crt"}}],
 users: [{name: test, user: {token: "$2"}}],
 contexts: [{name: test, context: {cluster: test, user: test}}]}
YAML
}

start_runtime() {
  mkdir "$work/cni"
  cat >"$work/cni/net.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods0",
  "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.213.1.0/24"}}]}
JSON
  cat >"$work/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$work/cni" }
TOML
  start containerd --config "$work/containerd.toml"
  await ctr version
  # No registry is used, so the pods' pause image is ours with another command.
  python3 - "$work" <<'PYTHON'
import io, json, sys, tarfile
with tarfile.open(f"{sys.argv[1]}/image.tar") as image:
    (entry,) = json.load(image.extractfile("manifest.json"))
    config = json.load(image.extractfile(entry["Config"]))
config["config"]["Cmd"] = ["sleep", "infinity"]
pause = {**entry, "Config": "pause.json", "RepoTags": ["localhost/pause:1"]}
with tarfile.open(f"{sys.argv[1]}/image.tar", "a") as image:
    for name, content in {"pause.json": config, "manifest.json": [entry, pause]}.items():
        member, data = tarfile.TarInfo(name), json.dumps(content).encode()
        member.size = len(data)
        image.addfile(member, io.BytesIO(data))
PYTHON
  for archive in "$work"/*.tar; do
    ctr -n k8s.io images import "$archive" >/dev/null
    rm "$archive"
  done
}

start_control_plane() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,1,system:masters" >"$work/tokens.csv"
  openssl genrsa -out "$work/accounts.key" 2048 2>/dev/null
  write_kubeconfig admin "$token"
  export KUBECONFIG=$work/admin.kubeconfig KUBECACHEDIR=$work/cache
  start etcd --data-dir "$work/etcd" --unsafe-no-fsync
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$work/certs" \
    --advertise-address $node --service-cluster-ip-range 10.213.2.0/24 \
    --token-auth-file "$work/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$work/accounts.key" \
    --service-account-signing-key-file "$work/accounts.key" \
    --kubelet-preferred-address-types InternalIP
  await kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --root-ca-file "$work/certs/apiserver.crt" --flex-volume-plugin-dir "$work/plugins"
  start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

start_node() {
  cat >"$work/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
# Without those cgroups, this feature can crash the kubelet.
featureGates: {InPlacePodVerticalScaling: false}
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
makeIPTablesUtilChains: false
volumePluginDir: $work/plugins
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
YAML
  start kubelet --config "$work/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip $node
  await kubectl wait --for condition=Ready node/node --timeout 1s
}

inside() {
  isolate
  start_runtime &
  local runtime=$!
  start_control_plane
  wait $runtime
  start_node
  # The controls need pods that the restricted standard would refuse.
  "$codeact" manifests | kubectl apply -f - >/dev/null
  "$codeact" manifests --namespace relaxed --service-account codeact:codeact |
    sed s/restricted/privileged/ | kubectl apply -f - >/dev/null
  await kubectl -n relaxed get serviceaccount default
  write_kubeconfig least "$(kubectl -n codeact create token codeact --duration 12h)"
  say "the cluster is up"
  TEST_CLUSTER=$KUBECONFIG KUBECONFIG=$work/least.kubeconfig "$@"
}

if [ "${1:-}" = --inside ]; then inside "${@:2}"; else outside "$@"; fi
