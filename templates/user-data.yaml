#cloud-config
ssh_deletekeys: true
ssh_keys:
  ed25519_private: {{host_private_key}}
  ed25519_public: {{host_public_key}}
ssh_authorized_keys: {{authorized_keys}}
bootcmd:
  # runcmd waits for the image's own services, and one of those may hang. This must not wait.
  - (sleep 120; sh /etc/spotrun/start.sh) </dev/null >/dev/null 2>&1 &
write_files:
  - path: /etc/spotrun/watchdog.sh
    permissions: "0755"
    content: {{watchdog}}
  - path: /etc/systemd/system/spotrun-watchdog.service
    content: |
      [Unit]
      Description=Power off when spotrun has no work or no budget left
      FailureAction=poweroff-force
      StartLimitIntervalSec=0
      [Service]
      Type=oneshot
      # The timer skips a run that is still going, so one that hangs must count as a failure.
      TimeoutStartSec=120
      OOMScoreAdjust=-1000
      MemoryMin=32M
      IOSchedulingClass=realtime
      Nice=-10
      ExecStart=/bin/sh /etc/spotrun/watchdog.sh /home/{{user}} {{stop_at}} {{silence_minutes}}
  - path: /etc/systemd/system/spotrun-watchdog.timer
    content: |
      [Timer]
      OnActiveSec=1
      OnUnitActiveSec=5
      AccuracySec=1
      [Install]
      WantedBy=timers.target
  # Nightly upgrades hold apt's lock, and can replace the GPU's driver under a trial.
  - path: /etc/apt/apt.conf.d/99spotrun
    content: |
      APT::Periodic::Enable "0";
      DPkg::Lock::Timeout "300";
  - path: /etc/spotrun/start.sh
    content: |
      systemctl enable --now spotrun-watchdog.timer
      # With no swap, Linux can stall for good when memory runs out. So the agent and the trials,
      # which run in user.slice, get all but 5% of it (at least 256 MB and at most 4 GB).
      total=$(awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo)
      kept=$((total < 5120 ? 256 : total > 81920 ? 4096 : total / 20))
      systemctl set-property user.slice MemoryMax=$((total - kept))M
      systemctl set-property system.slice MemoryMin=192M
      systemctl set-property init.scope MemoryMin=32M
      # Or logind would delete the data loaders' shared memory once SSH logs out.
      loginctl enable-linger {{user}}
      # For `container`. A new group would not reach an SSH session that has already begun.
      [ ! -S /run/docker.sock ] || chown {{user}} /run/docker.sock
runcmd:
  - [sh, /etc/spotrun/start.sh]
