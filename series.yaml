{launch: '4126e541'}
