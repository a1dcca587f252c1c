-- Adds ids to a guard: to its live bitmap if it has one, to the log for the copies, and to the
-- additions for rebuilds.
-- KEYS: 5 the live bitmap
-- ARGV: 8 how many additions are kept; 9... these additions' records
-- Result: 0
local live, records = KEYS[5], {unpack(ARGV, 9)}
local shape = header(live)
if shape then
  for _, record in ipairs(records) do set_bits(live, shape, record) end
  redis.call('PEXPIRE', live, digits(LIFE))
end
append(records)
local forgotten = add(additions, tonumber(ARGV[8]), head - #records, records)
if forgotten then redis.call('HSET', state, 'forgotten', digits(forgotten)) end
return 0
