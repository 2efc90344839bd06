## /etc/rusage-exporter/controller.yml. A standard Slurm or HTCondor site needs none of these.
## Every flag of `rusage-exporter controller --help` is a key, but the unit sets state.dir.
## `systemctl reload rusage-controller` applies a change.

# web.listen-address: ":10118"

## On a host that has only slurmdbd or a schedd: [daemons].
# collect: [daemons, jobs, audit]

## Without this, every scheduler whose commands are on PATH.
# scheduler: slurm

## HTCondor: the machines that have a node exporter, if not all do.
# htcondor.machines: IsDesktop =!= true

## Daemons that must run. Without this, a daemon is missed once seen, or if DAEMON_LIST has it.
# daemon: [slurmctld, slurmdbd]

## Slurm: the results of rusage-heap-scan.timer, if you have turned that on.
# heap.dir: /run/rusage-heap

## TLS and passwords: for this server, and for its polls of the nodes.
# web.config.file: /etc/rusage-exporter/web.yml
# node.http.config.file: /etc/rusage-exporter/node-client.yml

# hide-users: true
# poll.interval: 60s
# log.level: info
