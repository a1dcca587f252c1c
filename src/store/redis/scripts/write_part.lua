-- Puts a part of a large entry or of a bitmap into its draft, which expires unless it is renamed.
-- KEYS: the draft
-- ARGV: the length that the first part gives the draft, and that any other has to find; the part's
--       offset; the part
-- Result: 1, or 0 if the draft is gone or too short
local draft = KEYS[1]
if ARGV[2] == '0' then
  -- In one step, because Redis gives spare room to a string that grows.
  redis.call('SETRANGE', draft, ARGV[1] - 1, '\0')
elseif redis.call('STRLEN', draft) < tonumber(ARGV[1]) then
  return 0
end
redis.call('PEXPIRE', draft, 60000)
redis.call('SETRANGE', draft, ARGV[2], ARGV[3])
return 1
