#!/bin/bash
# Runs as root inside the machine that vm.sh boots, and does what an operator
# would, following docs/reference/install.md.
# Quoted programs are for the sandbox's shell, and functions are run by check.
# shellcheck disable=SC2016,SC2317,SC2329
set -uo pipefail
[ -e /mnt/carrel.deb ] || { echo "This runs only in the machine of 'make test-vm'." >&2 && exit 1; }
exec </dev/null >/dev/ttyS1 2>&1
export SYSTEMD_COLORS=0 SYSTEMD_PAGER=
readonly server=carrel.service proxy=carrel-socket-proxy.service
failures=0

# check WHAT COMMAND... shows the command's output only if it fails.
check() {
	if "${@:2}" >/run/check.log 2>&1; then
		echo "ok    $1"
	else
		echo "FAIL  $1"
		tail -n 40 /run/check.log
		failures=$((failures + 1))
		return 1
	fi
}

finish() {
	if ((failures == 0)); then
		echo "All checks passed."
	else
		journalctl -n 60 -u $server -u $proxy
		refusals | tail -n 20
	fi
	exit "$failures"
}

not() { ! "$@"; }

# prints PATTERN COMMAND... goes by the output, whatever the status.
prints() {
	local output
	output=$("${@:2}" 2>&1)
	echo "$output"
	[[ $output =~ $1 ]]
}

soon() {
	local deadline=$((SECONDS + 120))
	until "$@"; do
		((SECONDS < deadline)) || return 1
		sleep 2
	done
}

operator() { runuser -u carrel -- carrel "$@"; }
inside() { operator exec --timeout 3m -n -- bash -ec "$1"; }
refusals() { journalctl -g 'apparmor="DENIED".*profile="carrel-sandbox"'; }
pid_of() { systemctl show --value -p MainPID "$1"; }
# tmpfs holds the mark, so a new sandbox would not have it.
same_sandbox() { soon inside 'kill -0 "$(cat /tmp/mark)"'; }

configure() {
	mkdir -p /etc/carrel
	od -An -N32 -tx1 /dev/urandom | tr -d ' \n' | install -o carrel -m 400 /dev/stdin /etc/carrel/jwt-secret
	cat >/etc/carrel/config.yaml <<-YAML
		data_dir: /var/lib/carrel
		jwt_secret_file: /etc/carrel/jwt-secret
		projects: {folders: [/home/alice/app]}
		sandbox: {image: small, cpus: 1, memory: 256MiB, apparmor_profile: carrel-sandbox}
	YAML
	mkdir -p /home/alice/app && chown -R 1000:1000 /home/alice
}

install_pack() {
	mkdir /run/pack
	cat >/run/pack/pack.yaml <<-YAML
		name: shell
		programs: {bash: /usr/bin/bash}
		tools:
		- {name: run, description: Run a script., class: read-only, binary: bash, args: [-c, "{{input.script}}"], input: {properties: {script: {type: string}}}}
	YAML
	carrel pack keygen /run/author && carrel pack sign /run/pack --key /run/author.key &&
		carrel pack trust /run/author.pub && carrel pack install /run/pack &&
		echo 'rules: [{name: all, verdict: allow}]' >/var/lib/carrel/state/tools/policy.yaml
}

# Each of these works under Docker's own profile, which shows that Carrel's is what refuses it.
refused() {
	check "Docker's profile lets a program $1" docker exec plain bash -ec "$2"
	check "Carrel's does not" prints 'Permission denied' inside "$2"
}

check "Docker starts" systemctl start docker || finish
check "a small image loads" docker import /mnt/sandbox.tar small || finish
docker info --format 'Linux {{.KernelVersion}}, Docker {{.ServerVersion}}, cgroup v{{.CgroupVersion}}'

check "the package installs" dpkg -i /mnt/carrel.deb || finish
check "it starts nothing" not systemctl is-active $server $proxy
check "it enables nothing" not systemctl is-enabled $server $proxy
check "it loads the profile" grep -x 'carrel-sandbox (enforce)' /sys/kernel/security/apparmor/profiles
check "systemd finds no fault in the units" prints '^$' systemd-analyze verify --man=no $server $proxy

configure
check "the units start" systemctl enable --now $server || finish
check "the server answers" soon operator project ls || finish
check "it serves the IDE" prints '<html' curl -fsS -H 'Host: ide.localhost:7680' http://127.0.0.1:7680/
check "the proxy has no network" test "$(readlink "/proc/$(pid_of $proxy)/ns/net")" != "$(readlink /proc/1/ns/net)"
check "the server's account cannot open the Docker socket" prints 'permission denied' runuser -u carrel -- docker version
check "a listed folder becomes a project" operator project add /home/alice/app --name listed
check "a session starts on it" operator session new listed --name listed
export CARREL_SESSION=listed
check "and writes there" inside 'touch made'
check "the session is removed" operator session rm listed
check "and then the project" operator project rm listed
check "and the link folders with them, the spare's too" prints '^$' ls -A /var/lib/carrel/links
check "Carrel makes a project" operator project add --name app
check "a session starts on it" operator session new app || finish
export CARREL_SESSION=app
check "doctor passes" carrel doctor
cat /run/check.log
cp /run/check.log /run/doctor.log
check "and confirms each limit from inside" not grep 'not confirmed' /run/doctor.log

check "the sandbox is under the profile" prints '^carrel-sandbox \(enforce\)' inside 'cat /proc/self/attr/current'
check "git works" inside 'git init -q; touch a; git add a; git -c user.name=a -c user.email=a@example.com commit -qm a'
check "a program runs from each writable place" inside 'for d in /tmp ~ /workspace; do cp /bin/true $d/t; ln $d/t $d/u; flock $d/lock $d/u; done'
check "a pseudo-terminal opens" prints /dev/pts/ inside 'script -qec tty /dev/null'
check "signals and ps work" inside 'sleep 99 & ps -p $!; kill $!'
check "tracing works" prints execve inside 'strace true'
check "the guest answers DNS" inside 'getent hosts example.com'
check "Node.js serves on the loopback" inside 'node -e "require(\"http\").createServer((_, r) => r.end(\"served\")).listen(3000)" >/dev/null 2>&1 &
	curl -fsS --retry 60 --retry-delay 1 --retry-connrefused http://localhost:3000'
preview() { curl -fsSL -b /dev/null "$(operator preview 3000)"; }
check "a preview reaches it" prints 'served$' preview
check "a pack installs" install_pack
check "its tool runs, in a worker" prints '^42$' inside 'carrel tool run shell_run "script=echo \$((6*7))"'
check "and can start nothing else" prints 'Permission denied' inside 'carrel tool run shell_run script=/usr/bin/id'
check "even through ld.so" prints 'failed to map segment' inside 'carrel tool run shell_run "script=/lib64/ld-linux-x86-64.so.2 /usr/bin/id"'
check "none of that lacked a rule" not refusals

modprobe tipc
docker run -d --name plain --network none --user 1000 --cap-drop ALL --stop-signal KILL small sleep infinity >/dev/null
refused "open a TIPC socket" 'perl -e "socket(S, 30, 5, 0) or die \$!"'
refused "open an SCTP socket of sequenced packets" 'perl -e "socket(S, 2, 5, 132) or die \$!"'
refused "read the kernel's symbols" 'head -n 1 /proc/kallsyms'
refused "read the host's make and model" 'cat /sys/class/dmi/id/product_name'
check "the journal shows refusals" refusals
docker rm -f plain >/dev/null

check "a process is left running" inside 'sleep infinity >/dev/null 2>&1 & echo $! >/tmp/mark'
check "the units stop" systemctl stop $server $proxy
check "and cleanly" not systemctl is-failed $server $proxy
systemctl start $server
check "the process outlives that" same_sandbox
before=$(pid_of $server)
systemctl restart $proxy
check "the server outlives a restart of the proxy" test "$(pid_of $server)" = "$before"
proxy_before=$(pid_of $proxy)
check "the package upgrades" dpkg -i /mnt/carrel.deb
check "which restarts both units" test "$(pid_of $server)" != "$before" -a "$(pid_of $proxy)" != "$proxy_before"
check "the process outlives that" same_sandbox

check "the memory limit ends a program, and Carrel says so" prints 'carrel: .*memory' inside 'exec perl -e "\$x = 1 x (400 << 20); sleep 1"'
check "and the sandbox lives" same_sandbox

echo 'sandbox: {image: small, cpus: 1, link: exec, apparmor_profile: carrel-sandbox}' >/run/sandbox.yaml
sed -i -e '/^sandbox:/{r /run/sandbox.yaml' -e 'd}' /etc/carrel/config.yaml
systemctl restart $proxy $server
check "the session restarts with the exec link" soon operator session restart
check "which works under the profile" prints '^carrel-sandbox \(enforce\)' inside 'pgrep -f "carrel rela[y]" >/dev/null; cat /proc/self/attr/current'

check "the session stops" operator session stop
# A helper may still be measuring the project.
check "and leaves only a spare" soon prints '^[0-9a-f]*$' docker ps -aq
check "the package is purged" dpkg --purge carrel
check "which stops the units" not systemctl is-active $server $proxy
check "and leaves no container" prints '^$' docker ps -aq
check "and keeps the projects" compgen -G '/var/lib/carrel/projects/*/.git'
finish
