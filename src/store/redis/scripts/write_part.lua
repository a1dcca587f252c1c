-- Puts a part of a large entry into its draft, which expires unless write.lua renames it.
-- KEYS: the draft
-- ARGV: the entry's length; the part's offset; the part
-- Result: 1, or 0 if the draft is gone
local draft = KEYS[1]
if ARGV[2] == '0' then
  -- At its full length from the start, because Redis gives spare room to a string that grows.
  redis.call('SETRANGE', draft, ARGV[1] - 1, '\0')
elseif redis.call('STRLEN', draft) == 0 then
  return 0
end
redis.call('PEXPIRE', draft, 60000)
redis.call('SETRANGE', draft, ARGV[2], ARGV[3])
return 1
