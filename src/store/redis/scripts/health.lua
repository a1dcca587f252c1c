-- Makes a write that changes nothing, and that a full server takes too.
-- KEYS: one that nothing else uses
-- Result: 0
redis.call('DEL', KEYS[1])
return 0
