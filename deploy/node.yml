## /etc/rusage-exporter/node.yml. A standard Slurm or HTCondor node needs none of these.
## Every flag of `rusage-exporter node --help` is a key. `systemctl reload rusage-node` applies a change.

# web.listen-address: ":10117"

## TLS and passwords. The account rusage must be able to read it.
# web.config.file: /etc/rusage-exporter/web.yml

# hide-users: true

## Jobs that are systemd units.
# unit: ["xce=xcecd-worker-{jobid}.service"]

## HTCondor's EXECUTE, if jobs have no cgroups.
# htcondor.execute-dir: /var/lib/condor/execute

## Slurm: the results of rusage-heap-scan.timer, if you have turned that on.
# heap.dir: /run/rusage-heap

## The daemons to watch. Without this, slurmd and condor_startd where they run.
# daemon: [slurmd, munged]

# log.level: info
