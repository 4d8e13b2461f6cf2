opsmith_test(tuner opsmith_replay)
