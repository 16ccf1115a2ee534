systoll_is_live: "{{ systoll_root == '/' }}"
systoll_prefix: "{{ systoll_root | regex_replace('/+$', '') }}"
systoll_program: "{{ systoll_prefix }}/usr/bin/systoll"
systoll_audit: ["{{ systoll_program }}", --json, audit]
systoll_on_root: [--root, "{{ systoll_root }}"]
systoll_host_results: "{{ systoll_results | realpath }}/{{ inventory_hostname }}"
systoll_format: "{{ (systoll_package | splitext)[1][1:] }}"
systoll_gets_bundle: >-
  {{ systoll_bundle | length > 0 and (inventory_hostname in systoll_canaries or not systoll_canaries_only | bool) }}
systoll_approved: ["{{ systoll_work.path }}/bundle", --expect, "{{ systoll_bundle_sha256 }}"]

# How each package manager names a file's version and the installed one, and installs the file, even if it is older.
systoll_managers:
  deb:
    offered: [dpkg-deb, --show, "--showformat=${Version} installed"]
    installed:
      - dpkg-query
      - --admindir={{ systoll_prefix }}/var/lib/dpkg
      - --show
      - --showformat=${Version} ${db:Status-Status}
      - systoll
    install: [dpkg, "--root={{ systoll_root }}", "--log={{ systoll_prefix }}/var/log/dpkg.log", --install]
  rpm:
    offered: [rpm, "--root={{ systoll_root }}", --query, --package]
    installed: [rpm, "--root={{ systoll_root }}", --query, systoll]
    install: [rpm, "--root={{ systoll_root }}", --upgrade, --oldpackage]
systoll_manager: "{{ systoll_managers[systoll_format] }}"
systoll_installing: "{{ systoll_from_file if systoll_format in ['deb', 'rpm'] else systoll_from_repository }}"
