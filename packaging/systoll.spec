# scripts/package defines the macros, and has staged the files.

# The staged files go in as they are.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# Only the CI recipe needs bash.
%global __requires_exclude_from ^/usr/share/

Name: systoll
Version: %{systoll_version}
Release: %{systoll_release}
Summary: %{systoll_summary}
License: MIT OR Apache-2.0
Group: System/Monitoring
Packager: %{systoll_maintainer}

%description
%include %{systoll_work}/description

%prep

%build

%install
cp -a "%{systoll_work}/tree/." "%{buildroot}"

%post
%include %{systoll_work}/hooks
after_install

%preun
%include %{systoll_work}/hooks
# The count is of the versions that will be left.
if [ "$1" = 0 ]; then before_removal; fi

%postun
%include %{systoll_work}/hooks
reload_units

%files
/usr/bin/systoll
/usr/lib/systemd/system/systoll-*
/usr/lib/systemd/system-preset/50-systoll.preset
/usr/share/ansible/roles/systoll
/usr/share/bash-completion/completions/systoll
/usr/share/fish/vendor_completions.d/systoll.fish
/usr/share/zsh/site-functions/_systoll
/usr/share/systoll
%doc /usr/share/doc/systoll
%doc /usr/share/man/man1/systoll*.1.gz

%changelog
* %{systoll_date} %{systoll_maintainer} - %{version}-%{release}
- Package systoll %{version}.
