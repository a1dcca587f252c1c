-- Records that a registered process has applied the log up to the position that it has seen.
-- KEYS: as log.lua
-- ARGV: 8 the process
-- Result: 0
local before = tonumber(redis.call('ZSCORE', register, ARGV[8]))
if epoch == seen_epoch and before and before < seen then move(ARGV[8], before, seen) end
return 0
