# packaging/build lays out the files, and defines tree, _version and _release.
%global library /usr/lib/rusage-exporter
%global exporters rusage-node.service rusage-controller.service
%global forget_bytecode find %{library} -name __pycache__ -prune -exec rm -rf {} + 2>/dev/null || :

# The same package from any distribution's rpmbuild, with the files as they are.
%global _binary_payload w6.xzdio
%global _binary_filedigest_algorithm 8
%global _build_id_links none
%global debug_package %{nil}
%global __os_install_post %{nil}

Name: rusage-exporter
Version: %{_version}
Release: %{_release}
Summary: Prometheus exporter and alerts for the jobs and daemons of batch clusters
License: Unspecified
# Its libraries are private: other packages must not be told that it provides them.
AutoReqProv: no
Requires: python3 >= 3.9, glibc >= 2.28, libgcc
Requires(pre,preun): findutils
Requires(post): systemd

%description
Measures each job's CPU, memory and GPUs under Slurm, HTCondor and other
schedulers, audits their accounting, and watches their daemons for leaks.
No service starts until you enable rusage-node or rusage-controller.

%install
cp -a "%{tree}/." "%{buildroot}"

%pre
# rpm does not own it, and it would keep the folders of the last release in place.
%{forget_bytecode}

%post
systemd-sysusers rusage-exporter.conf

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then
        systemctl stop %{exporters} rusage-heap-scan.timer rusage-heap-scan.service || :
    fi
    systemctl --quiet --no-reload disable %{exporters} rusage-heap-scan.timer || :
    %{forget_bytecode}
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then systemctl daemon-reload || :; fi

%posttrans
# The service's account cannot write bytecode, and would compile at every start.
/usr/bin/python3 -IS -m compileall -q %{library} || :
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload && systemctl try-restart %{exporters} || :
fi

%files
%defattr(-,root,root,-)
/usr/bin/rusage-exporter
%{library}
/usr/lib/systemd/system/rusage-*
/usr/lib/sysusers.d/rusage-exporter.conf
/usr/share/rusage-exporter
%doc /usr/share/doc/rusage-exporter
%dir /etc/rusage-exporter
%config(noreplace) /etc/rusage-exporter/*
