-- Tells when tags were last invalidated.
-- KEYS: as log.lua
-- ARGV: 8... the tags' records
-- Result: epoch, {for each tag, its position or the horizon, whichever is later}
local positions = redis.call('ZMSCORE', log, unpack(ARGV, 8))
for n = 1, #ARGV - 7 do positions[n] = math.max(tonumber(positions[n]) or 0, horizon) end
return {epoch, positions}
