opsmith_test(npy opsmith_npy)
