{
  global: StartCounting;
  local: *;
};
