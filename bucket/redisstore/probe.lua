#!lua
-- Runs every command that the store needs on KEYS[1], and names the first that
-- fails. Those for Strict logs are left out unless ARGV[1] is 1.
local key = KEYS[1]
local commands = { { 'TIME' }, { 'MGET', key }, { 'SET', key, '', 'PX', 1000 }, { 'DEL', key } }
if ARGV[1] == '1' then
  for _, command in ipairs {
    { 'PEXPIREAT', key, 0 }, { 'ZMSCORE', key, 'x' }, { 'ZCARD', key }, { 'ZCOUNT', key, 0, 0 }, { 'ZRANGE', key, 0, 0 },
    { 'ZREMRANGEBYRANK', key, 0, 0 }, { 'ZREMRANGEBYSCORE', key, 0, 0 }, { 'ZREM', key, 'x' }, { 'ZADD', key, 'XX', 0, 'x' },
  } do
    commands[#commands + 1] = command
  end
end
for _, command in ipairs(commands) do
  local result = redis.pcall(unpack(command))
  if type(result) == 'table' and result.err then
    return redis.error_reply('ERR a script cannot run ' .. command[1] .. ': ' .. result.err)
  end
end
return { 1 }
