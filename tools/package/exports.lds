/* Hidden visibility leaves only what is marked BATON_API. This also keeps out
   the instances of the standard library's and Abseil's templates. */
{
  global:
    _ZN5baton*;
    _ZN[KRO]5baton*;
    _ZT[HISV]N5baton*;
    baton_*;
  local:
    *;
};
