-- Overwrites both ends of an entry, if it starts as expected. Its TTL stays.
-- KEYS: the entry
-- ARGV: the expected start; the new start; the new end
-- Result: 1 if it was changed, else 0
local entry = KEYS[1]
if redis.pcall('GETRANGE', entry, 0, #ARGV[1] - 1) ~= ARGV[1] then return 0 end
local length = redis.call('SETRANGE', entry, 0, ARGV[2])
redis.call('SETRANGE', entry, length - #ARGV[3], ARGV[3])
return 1
