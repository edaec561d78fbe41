#!/usr/bin/env bash
# Start a one-node Slurm on loopback, for the tests. Run it as root on Debian or Ubuntu; repeating it is safe.
#
#     export SLURM_CONF=$(scripts/start-slurm.sh)     # prints the path of its config
#     scripts/start-slurm.sh stop
#
# Its config, key, state and logs stay in one folder of its own, and its daemons use their own ports and
# socket, so a real cluster's files and daemons are left alone. Jobs in the partition "main" pre-empt those
# in "spare".
set -euo pipefail
exec 3>&1 1>&2

home=${REPDIAG_SLURM_HOME:-/var/lib/repdiag-slurm}
port=${REPDIAG_SLURM_PORT:-16817}
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin:/sbin

fail() { echo "start-slurm.sh: $*"; exit 1; }

running() {  # a stale file's pid may by now belong to something else, or to a zombie
    local pid
    pid=$(cat "$home/$1.pid" 2>/dev/null) && grep -qsaF "$home/" "/proc/$pid/cmdline"
}

[[ $EUID -eq 0 ]] || fail "run this as root."

case ${1:-start} in
start) ;;
stop)
    running slurmctld && scancel --me
    for daemon in slurmd slurmctld munged; do
        running $daemon && kill "$(cat "$home/$daemon.pid")"
        for _ in {1..100}; do running $daemon && sleep 0.1 || break; done
    done
    exit 0
    ;;
*) fail "the argument must be start or stop." ;;
esac

if ! type munged slurmctld slurmd sbatch >/dev/null 2>&1; then
    # Installing would also start the packages' own services, which listen on every address.
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        printf '#!/bin/sh\nexit 101\n' >$policy
        chmod +x $policy
        trap 'rm -f $policy' EXIT
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        munge slurm-client slurmctld slurmd
fi

install -d -m 755 "$home" "$home/state" "$home/spool"
[[ -s $home/munge.key ]] || (umask 077 && head -c 128 /dev/urandom >"$home/munge.key")

# Slurm's daemons cannot be given an address: with the NoInAddrAny options they bind to whatever the host's
# name resolves to, and otherwise to every address. So they run in a namespace whose host is "localhost".
on_loopback() { unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@" 3>&-; }
host=localhost address=127.0.0.1
if ! on_loopback true 2>/dev/null; then  # as in most containers
    on_loopback() { "$@" 3>&-; }
    host=$(hostname -s)
    address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }') || true
    [[ $address == 127.* ]] || fail "$(hostname) does not resolve to loopback, so Slurm would not stay there."
fi

cat >"$SLURM_CONF" <<CONF
ClusterName=repdiag
SlurmctldHost=$host($address)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$host NodeAddr=$address CPUs=2 RealMemory=4096
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL Default=YES State=UP PriorityTier=2
PartitionName=spare Nodes=ALL State=UP PriorityTier=1 GraceTime=5
CONF

running munged || munged --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munged.pid" --seed-file="$home/munged.seed" --log-file="$home/munged.log" 3>&-
running slurmctld || on_loopback slurmctld -c -f "$SLURM_CONF"
running slurmd || on_loopback slurmd -c -f "$SLURM_CONF"

for _ in {1..60}; do
    if [[ $(sinfo --noheader --format=%t) =~ ^(idle|mix|alloc)$ ]]; then
        echo "$SLURM_CONF" >&3
        exit 0
    fi
    sleep 0.5
done
tail -n 20 "$home"/slurm{ctld,d}.log
fail "the node did not come up."
