-- Takes a process off the register.
-- KEYS: as log.lua
-- ARGV: 8 the process
-- Result: 0
forget(ARGV[8])
ring_reached((slowest()))
return 0
