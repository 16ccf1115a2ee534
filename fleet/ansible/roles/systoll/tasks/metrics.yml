# The folder is node_exporter's, so its owner and mode are not ours to choose.
- name: Look for node_exporter's folder
  ansible.builtin.stat:
    path: "{{ systoll_prefix }}{{ systoll_metrics_file | dirname }}"
    follow: true
  register: systoll_textfiles

- name: Refuse metrics that nothing would read
  ansible.builtin.fail:
    msg: systoll_metrics_file must be a .prom file in the folder of node_exporter's textfile collector, which must exist
  when: not systoll_textfiles.stat.isdir | default(false) or systoll_metrics_file is not match('/[-/.\\w]+\\.prom$')

- name: Say where the metrics go
  ansible.builtin.lineinfile:
    path: "{{ systoll_prefix }}/etc/default/systoll"
    regexp: ^SYSTOLL_METRICS_FILE=
    line: SYSTOLL_METRICS_FILE={{ systoll_metrics_file }}
    create: true
    mode: "0644"

- name: Start the timer
  ansible.builtin.systemd:
    name: systoll-metrics.timer
    enabled: true
    state: started
  when: systoll_is_live

- name: Enable the timer in the image
  ansible.builtin.command:
    argv: [systemctl, "--root={{ systoll_root }}", enable, systoll-metrics.timer]
    creates: "{{ systoll_prefix }}/etc/systemd/system/timers.target.wants/systoll-metrics.timer"
  when: not systoll_is_live
