opsmith_test(store opsmith_store)
