# Through the package manager, since fapolicyd and its kin refuse a binary that it has not installed.
- name: Install a package file
  when: systoll_format in ['deb', 'rpm']
  block:
    - name: Send the package
      ansible.builtin.copy:
        src: "{{ systoll_package | realpath }}"
        dest: "{{ systoll_work.path }}/systoll.{{ systoll_format }}"
        mode: "0600"
      check_mode: false
      changed_when: false

    # One step for check mode and the real thing. dpkg and rpm themselves also serve an image, and need no bindings.
    - name: Install the package
      ansible.builtin.shell: |
        set -e
        file={{ (systoll_work.path ~ '/systoll.' ~ systoll_format) | quote }}
        offered=$({{ systoll_manager.offered | map('quote') | join(' ') }} "$file")
        [ "$offered" != "$({{ systoll_manager.installed | map('quote') | join(' ') }} 2>/dev/null)" ] || exit 0
        echo "installing $offered"
        {% if not ansible_check_mode %}{{ systoll_manager.install | map('quote') | join(' ') }} "$file"{% endif %}
      register: systoll_from_file
      check_mode: false
      changed_when: systoll_from_file.stdout is match('installing')
      # Unattended upgrades may hold the lock for a while.
      until: systoll_from_file.rc == 0 or systoll_from_file.stderr is not search('lock.* another process|transaction lock.*temporarily')
      retries: 12
      delay: 10

- name: Install from the repositories
  ansible.builtin.package:
    name: "{{ systoll_package }}"
    state: present
  register: systoll_from_repository
  when: systoll_format not in ['deb', 'rpm']
