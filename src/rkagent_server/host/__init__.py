"""The machine around the daemon: SoC, driver, temperature, supervisor and logs."""
