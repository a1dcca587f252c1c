-- Takes a lease whoever holds it, so that the holder's write is refused.
-- KEYS: the lease
-- ARGV: the new token; ms
-- Result: 0
-- If there is a holder, '!' marks the lease as waited for, so the holder hears of the new value.
local mark = redis.call('STRLEN', KEYS[1]) > 0 and '!' or ''
redis.call('SET', KEYS[1], ARGV[1] .. mark, 'PX', ARGV[2])
return 0
