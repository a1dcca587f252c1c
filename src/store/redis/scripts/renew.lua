-- Extends a lease.
-- KEYS: the lease
-- ARGV: its token; ms
-- Result: 1 if the token still held it, else 0
if redis.call('GETRANGE', KEYS[1], 0, 15) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
