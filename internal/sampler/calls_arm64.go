package sampler

func legacyKindOf(int64) callKind { return unknownCall }
