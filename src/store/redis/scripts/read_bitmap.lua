-- Reads a part of a bitmap together with its header.
-- KEYS: the live bitmap
-- ARGV: the first and the last byte of the part, counted with the header
-- Result: header, part; both empty if there is no bitmap
return {redis.call('GETRANGE', KEYS[1], 0, 47), redis.call('GETRANGE', KEYS[1], ARGV[1], ARGV[2])}
