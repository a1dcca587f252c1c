-- Tries each command that the other scripts use, and leaves nothing behind.
-- KEYS: one that nothing else uses
-- Result: {{command, its error}, ...} for those that were refused
local key, refused = KEYS[1], {}
-- The key holds a string. A command that objects to its type was allowed.
for _, command in ipairs({
  {'SET', '1', 'PX', 10000}, {'GET'}, {'APPEND', '1'}, {'GETRANGE', 0, 0}, {'SETRANGE', 0, '1'},
  {'SETBIT', 0, 0}, {'STRLEN'}, {'RENAME', key}, {'PTTL'},
  {'HGET', 'a'}, {'HMGET', 'a'}, {'HSET', 'a', 1}, {'HDEL', 'a'},
  {'ZADD', 1, 'a'}, {'ZREM', 'a'}, {'ZCARD'}, {'ZSCORE', 'a'}, {'ZMSCORE', 'a'}, {'ZRANGE', 0, 0},
  {'ZRANGEBYSCORE', 0, 0}, {'ZREMRANGEBYRANK', 0, 0},
  {'PEXPIRE', 10000}, {'DEL'}, {'UNLINK'},
}) do
  local reply = redis.pcall(command[1], key, unpack(command, 2))
  local err = type(reply) == 'table' and reply.err
  -- If SET was refused, there may be no key to rename.
  if err and not string.find(err, 'WRONGTYPE') and not string.find(err, 'no such key') then
    refused[#refused + 1] = {command[1], err}
  end
end
return refused
