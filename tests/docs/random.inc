float data[4 * 64];
