-- Ends a lease without an entry, and rings those who wait.
-- KEYS: the lease
-- ARGV: the channel; the ring; the token
-- Result: 0
local holder = redis.call('GETRANGE', KEYS[1], 0, 16) or ''
local held = string.sub(holder, 1, 16) == ARGV[3]
if held then redis.call('DEL', KEYS[1]) end
if holder == '' or (held and #holder > 16) then ring(ARGV[1], ARGV[2]) end
return 0
