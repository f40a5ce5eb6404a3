add_library(bare_gtest STATIC main.cc)
target_include_directories(bare_gtest PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
add_library(GTest::gtest ALIAS bare_gtest)
add_library(GTest::gtest_main ALIAS bare_gtest)
