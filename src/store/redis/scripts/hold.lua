-- Extends a lease, or takes it whoever holds it, so that the holder's write is refused.
-- KEYS: the lease
-- ARGV: a token; ms; '1' to take it
-- Result: 1 if the token holds it now, else 0
local holder = redis.call('GETRANGE', KEYS[1], 0, 15) or ''
if holder == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
if ARGV[3] ~= '1' then return 0 end
-- If there is a holder, '!' marks the lease as waited for, so the holder hears of the new value.
redis.call('SET', KEYS[1], ARGV[1] .. (holder == '' and '' or '!'), 'PX', ARGV[2])
return 1
