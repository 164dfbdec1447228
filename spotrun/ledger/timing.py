"""The delays that the scheduler, the agent, the watchdog and the bill all count on."""

BOOT_S = 180
"""The usual time from a launch to a working agent."""

HEARTBEAT_S = 30
"""The longest gap between two writes of a live journal."""

SILENCE_S = 600
"""The watchdog powers off an instance whose agent has been absent or silent this long."""

SAVE_S = 60
"""Time left for uploads, between the trials' grace period and the power going off."""

SHUTDOWN_S = 60
"""The most that passes between the watchdog's decision and the end of billing."""
