// The partial results of a reduction or a scan. HAL_MEMBERS lists the number and type of each
// member.

#define HAL_DECLARE_MEMBER(k, type) type member##k;
typedef struct {
  HAL_MEMBERS(HAL_DECLARE_MEMBER)
} hal_partial;

HAL_FUNCTION hal_partial hal_identity(const hal_arguments* hal_args) {
#define HAL_IDENTITY_MEMBER(k, type) (type) HAL_NAMED(identity__##k),
  const hal_partial identity = {HAL_MEMBERS(HAL_IDENTITY_MEMBER)};
  return identity;
}

// Those that one launch leaves for the next.
HAL_FUNCTION hal_partial hal_load_partial(const hal_arguments* hal_args, hal_index at) {
#define HAL_LOAD_MEMBER(k, type) (type) HAL_NAMED(partial__##k).data[at],
  const hal_partial loaded = {HAL_MEMBERS(HAL_LOAD_MEMBER)};
  return loaded;
}

HAL_FUNCTION void hal_store_partial(const hal_arguments* hal_args, hal_index at,
                                    hal_partial stored) {
#define HAL_STORE_MEMBER(k, type) HAL_NAMED(partial__##k).data[at] = stored.member##k;
  HAL_MEMBERS(HAL_STORE_MEMBER)
}
