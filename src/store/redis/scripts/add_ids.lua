-- Adds ids to a guard: to its live bitmap if it has one, and to the log for copies and rebuilds.
-- KEYS: 4 the live bitmap
-- ARGV: 8... the additions' records
-- Result: 0
local live, records = KEYS[4], {unpack(ARGV, 8)}
local shape = header(live)
if shape then
  for _, record in ipairs(records) do set_bits(live, shape, record) end
  redis.call('PEXPIRE', live, digits(LIFE))
end
append(records)
return 0
