-- Takes a lease whoever holds it, so that the holder's write is refused.
-- KEYS: the lease
-- ARGV: the new token; ms
-- Result: 0
-- The mark stays, since those who waited for the old holder now wait for the new one.
local mark = redis.call('GETRANGE', KEYS[1], 16, 16) or ''
redis.call('SET', KEYS[1], ARGV[1] .. mark, 'PX', ARGV[2])
return 0
