"""Decides which instances to rent and which to end. Nothing here does I/O or reads a clock.

Start with `decide.decide`, which turns a `snapshot.Snapshot` into actions. It uses:

- `budget`, for the money that is reserved and the money that is left;
- `ranking`, for the expected cost of the trials on each of the `pools`;
- `work`, for the time that the remaining trials need;
- `slack`, for the time and money that the sweep has to spare;
- `launches`, to choose the pools to rent from, skipping those with recent `refusals`;
- `back_off`, for the pools that are too unsteady to move back to.

A name's suffix gives its unit: `_s` is seconds, `_at` is a Unix time, `_usd` is US dollars and
`_usd_h` is US dollars an hour.
"""
