#cloud-config
ssh_deletekeys: true
ssh_keys:
  ed25519_private: {{host_private_key}}
  ed25519_public: {{host_public_key}}
ssh_authorized_keys:
  - {{client_public_key}}
bootcmd:
  # Nightly upgrades hold apt's lock, and can replace the GPU's driver under a trial.
  - [systemctl, mask, --now, --no-block, apt-daily.timer, apt-daily-upgrade.timer]
  # runcmd waits for the image's own services, and one of those may hang.
  - [systemd-run, --no-block, --on-active=30, systemctl, start, spotrun-watchdog.timer]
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
      ExecStart=/bin/sh /etc/spotrun/watchdog.sh /home/{{user}} {{stop_at}} {{silence_minutes}}
  - path: /etc/systemd/system/spotrun-watchdog.timer
    content: |
      [Timer]
      OnActiveSec=1
      OnUnitActiveSec=5
      AccuracySec=1
      [Install]
      WantedBy=timers.target
  - path: /etc/apt/apt.conf.d/90spotrun
    content: |
      DPkg::Lock::Timeout "300";
runcmd:
  - [systemctl, daemon-reload]
  - [systemctl, enable, --now, spotrun-watchdog.timer]
  # Or logind would delete the data loaders' shared memory once SSH logs out.
  - [loginctl, enable-linger, {{user}}]
